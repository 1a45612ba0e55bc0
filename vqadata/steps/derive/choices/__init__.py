"""`derive choices`: multiple choice by adversarial matching."""
