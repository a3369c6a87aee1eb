"""Generated schemas, with every way in which a feature can be part of a tensor."""

from hypothesis import strategies as st
from tensorflow_metadata.proto.v0 import schema_pb2


@st.composite
def schemas(draw):
    result = schema_pb2.Schema(represent_variable_length_as_ragged=draw(st.booleans()))
    shapes = st.lists(st.integers(0, 3), max_size=2).map(
        lambda sizes: {"dim": [{"size": size} for size in sizes]}
    )
    for name in "abcdef"[: draw(st.integers(1, 6))]:
        fixed = {"shape": draw(shapes), "presence": {"min_fraction": 1}}
        form = draw(st.sampled_from([fixed, {}, {"value_count": {"min": 1, "max": 1}}]))
        stage = draw(st.sampled_from([0] * 9 + schema_pb2.LifecycleStage.values()))
        result.feature.add(
            name=name,
            type=draw(st.integers(1, 3)),
            lifecycle_stage=stage,
            deprecated=not draw(st.integers(0, 9)),
            **form,
        )
    free = list(result.feature)
    while free and (
        use := draw(st.sampled_from(["", "dense", "default", "varlen", "ragged", "sparse", "sparse_feature"]))
    ):
        value = free.pop()
        index = (
            free.pop()
            if free and free[-1].type == schema_pb2.INT and use in ("ragged", "sparse", "sparse_feature")
            else None
        )
        default = {
            "default_value": {1: {"bytes_value": b"d"}, 2: {"int_value": -3}, 3: {"float_value": 0.5}}[
                value.type
            ]
        }
        tensor = {"varlen_sparse_tensor": {"column_name": value.name}}
        if use in ("dense", "default"):
            value.presence.min_fraction = 1
            tensor = {
                "dense_tensor": {
                    "column_name": value.name,
                    "shape": draw(shapes),
                    **(default if use == "default" else {}),
                }
            }
        elif use == "ragged":
            tensor = {
                "ragged_tensor": {
                    "feature_path": {"step": [value.name]},
                    "partition": [{"row_length": index.name}] if index else [],
                }
            }
        elif use == "sparse" and index:
            tensor = {
                "sparse_tensor": {
                    "index_column_names": [index.name],
                    "value_column_name": value.name,
                    "dense_shape": {"dim": [{"size": 9}]},
                }
            }
        elif use == "sparse_feature" and index:
            result.sparse_feature.add(
                name=f"s{value.name}",
                index_feature=[{"name": index.name}],
                value_feature={"name": value.name},
            )
            continue
        result.tensor_representation_group[""].tensor_representation[value.name].CopyFrom(
            schema_pb2.TensorRepresentation(**tensor)
        )
    return result
