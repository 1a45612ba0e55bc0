"""`derive pairs`: complementary pairs among existing questions."""
