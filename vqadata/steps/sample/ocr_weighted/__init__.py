"""The step `sample ocr-weighted`."""
