import gc


def run() -> None:
    """Run the `vqadata` program, with garbage collection reduced during imports and skipped at exit."""
    gc.set_threshold(200_000)
    from vqadata.cli.main import main
    from vqadata.text.wordnet import skip_optional_nltk_imports

    skip_optional_nltk_imports()
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
