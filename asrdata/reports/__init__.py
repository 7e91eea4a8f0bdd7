"""Tables and self-contained HTML pages. Whatever users wrote stays text in them."""
