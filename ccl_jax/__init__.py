"""CCL: finding the moments of a paragraph when few paragraphs are labelled."""
