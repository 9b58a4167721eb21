import graphlib

import grimp


def test_no_imports_run_in_a_circle_even_inside_functions():
    graph = grimp.build_graph("panelproof", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
