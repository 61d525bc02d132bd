"""``python -m pmbandit.cli``."""

from pmbandit.cli import main

if __name__ == "__main__":
    main(prog_name="pmbandit")
