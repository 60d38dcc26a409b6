import ast

from support.repositories import PROJECT

PACKAGE = PROJECT / "src" / "torchsmith"
# Each may import only from those before it.
LAYERS = ["facts", "host", "plan", "sources", "toolchain", "unity", "wheels", "build", "diagnose", "cluster", "cli"]


def test_imports_run_one_way():
    checked = 0
    for index, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("torchsmith."):
                    assert node.module.split(".")[1] not in LAYERS[index + 1 :], f"{path} imports {node.module}"
                    checked += 1
    assert checked > 100
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
