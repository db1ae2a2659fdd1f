"""Tables and R's number formats, as text, HTML, Markdown and LaTeX."""
