"""`python -m gradc` is the `gradc` command."""

from _gradc_launcher import main

if __name__ == "__main__":
    raise SystemExit(main())
