"""Local linear semi-supervised regression."""
