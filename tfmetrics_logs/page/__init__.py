"""`report`: one HTML file for a sweep. Jinja fills in page.html, and Plotly draws its charts."""
