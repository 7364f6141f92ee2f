"""`python -m hrljax.cli`."""

from hrljax.cli import main

if __name__ == "__main__":
    main()
