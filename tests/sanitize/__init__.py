"""compute-sanitizer over every kernel: `make sanitize`, or `python -m tests.sanitize`. See docs/verifying.md."""
