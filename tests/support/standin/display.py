"""The real CLI's colours and error layout, which it keeps even when writing to a pipe."""

TICK = "\x1b[1m\x1b[32m\u2713\x1b[39m\x1b[0m"
NOTICE = "\x1b[33m!\x1b[39m"
RUNNING = "\x1b[32mrunning\x1b[39m"
DEAD = "\x1b[31mdead\x1b[39m"


def bold(text):
    return f"\x1b[1m{text}\x1b[0m"


def table(header, rows, least=(), pad_header=True):
    """Lay out columns two spaces apart; `least` gives their smallest widths."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(header, *rows)]
    widths = [max(pair) for pair in zip(widths[:-1], [*least, *widths[len(least) :]])] + [0]
    lines = ["  ".join(bold(cell.ljust(width if pad_header else 0)) for cell, width in zip(header, widths))]
    lines += ["  ".join(f"{cell!s:<{width}}" for cell, width in zip(row, widths)) for row in rows]
    return "\n".join(lines)


def error_report(message, *causes):
    import textwrap  # Only failures pay for it.

    first, *rest = [piece for line in message.split("\n") for piece in textwrap.wrap(line, 74) or [""]]
    lines = [f"Error:   \u00d7 {first}", *(f"  │ {line}" for line in rest)]
    lines += [f"  ├─▶ {cause}" for cause in causes[:-1]]
    lines += [f"  ╰─▶ {cause}" for cause in causes[-1:]]
    return "\n".join(lines) + "\n"
