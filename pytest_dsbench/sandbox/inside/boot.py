"""The text of ``python -c``: loads modules from standard input and runs the last one's ``main``."""


def boot() -> None:
    import builtins
    import json
    import sys

    with open(0, "rb", buffering=0, closefd=False) as stream:
        size, data = int(stream.readline()), b""
        while len(data) < size:
            data += stream.read(size - len(data)) or sys.exit(0)
    sources, arguments = json.loads(data)
    for name, source in sources.items():
        module = sys.modules[name] = type(sys)(name)
        # Untrusted code shares the process later, and may replace builtins.
        vars(module)["__builtins__"] = dict(vars(builtins))
        exec(compile(source, f"<dsbench>/{name}", "exec"), vars(module))
    modules = {name: sys.modules.pop(name) for name in sources}
    module.main(modules, arguments)


if __name__ == "__main__":
    globals().pop("boot")()
