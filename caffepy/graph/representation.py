"""Which values may lie in any layout, and which must not be rounded to a shorter type."""

from caffepy.graph.graph import Graph, Value


def values_in_any_layout(graph: Graph) -> set[Value]:
    """Those that only pass between layers that take any layout. All others lie in the standard one."""
    given = {top for node in graph.nodes if node.layer.keeps_layouts for top in node.tops}
    needed = {value for node in graph.nodes if not node.layer.keeps_layouts for value in node.bottoms}
    return given - needed - graph.kept


def exact_values(graph: Graph) -> set[Value]:
    """Those that may end as labels, ids or masks: all but the ones whose every path leads to a product.

    bfloat16 holds whole numbers only up to 256, so a layer that writes such a value rounds nothing that
    reaches it unrounded."""
    read = {value for node in graph.nodes for value in node.bottoms}
    exact = {top for node in graph.nodes for top in node.tops} - read
    for node in reversed(graph.nodes):
        layer = node.layer
        is_needed_exact = not node.tops or not exact.isdisjoint(node.tops)
        for index, value in enumerate(node.bottoms):
            if index in layer.label_bottoms or (is_needed_exact and not layer.multiplies(index)):
                exact.add(value)
    return exact
