"""Export and upload to the Hugging Face Hub."""
