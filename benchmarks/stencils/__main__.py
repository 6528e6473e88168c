"""Eight pipelines of stencils, beside NumPy and Halide's three automatic schedulers.

python -m benchmarks.stencils [-k REGEX]
"""

from benchmarks import race, report
from benchmarks.stencils import ENGINES, SCHEDULERS


def main():
    options = race.parser(__doc__, list(ENGINES)).parse_args()
    report.table("Stencils", race.race("benchmarks.stencils", options), SCHEDULERS)


if __name__ == "__main__":
    main()
