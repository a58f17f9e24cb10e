"""Code that only the book uses: notebook execution, display, downloads, student copies and the PDF."""
