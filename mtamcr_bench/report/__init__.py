"""From a folder of cells to a page, a Markdown document, tables and plots."""
