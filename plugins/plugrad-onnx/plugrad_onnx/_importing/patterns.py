"""Chains of nodes that are better computed as one."""

from collections.abc import Iterator, Mapping, Sequence

from onnx import NodeProto


def rewritten(
    nodes: Sequence[NodeProto], opsets: Mapping[str, int]
) -> Iterator[tuple[NodeProto, Mapping[str, int]]]:
    """With Log(ReduceSum(Exp(x))) as ReduceLogSumExp(x), which keeps the digits of a small result.

    The first two stay, for their other uses. Each node comes with the opsets that it is in.
    """
    makers = {name: node for node in nodes for name in node.output}

    def source(node: NodeProto | None, op_type: str) -> NodeProto | None:
        """The maker of the first input of `node`, if that is an op of this type."""
        is_match = node and (node.domain, node.op_type) == ("", op_type) and node.input
        return makers.get(node.input[0]) if node and is_match else None

    for node in nodes:
        total = source(node, "Log")
        powers = source(total, "ReduceSum")
        if total and powers and (powers.domain, powers.op_type) == ("", "Exp") and powers.input:
            inputs = [powers.input[0], *total.input[1:]]
            whole = NodeProto(
                op_type="ReduceLogSumExp",
                name=node.name,
                input=inputs,
                output=node.output,
                attribute=total.attribute,
            )
            yield whole, {"": 18}  # From then on it takes its axes as an input too.
        else:
            yield node, opsets
