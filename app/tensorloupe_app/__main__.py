"""`python -m tensorloupe_app` is the `tensorloupe` command."""

from tensorloupe_app.cli.main import main

if __name__ == "__main__":
    main()
