"""The demo, for `python app.py`, `gradio app.py` and Hugging Face Spaces."""

from hybrid.demo import Shelf, build_page, serve

demo = build_page(Shelf())

if __name__ == "__main__":
    serve(demo)
