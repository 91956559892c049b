"""`python -m xpuruntime`: what was found on this machine, and what to do about what was not."""

import platform

import xpuruntime
from xpuruntime import _go


def main() -> None:
    print(f"xpuruntime {xpuruntime.__version__} on Python {platform.python_version()}")
    findings = _go.diagnose() or []
    width = max(len(finding["Topic"]) for finding in findings)
    for finding in findings:
        lines = [*finding["Found"].splitlines(), *finding["Problem"].splitlines()]
        print(f"{finding['Topic']:{width}}  " + f"\n{'':{width}}  ".join(lines))


if __name__ == "__main__":
    main()
