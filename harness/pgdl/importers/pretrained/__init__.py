"""Reading timm and Hugging Face folders. Their libraries are never shown a folder, only what we vetted in it."""
