"""The descriptor set of the messages that tfr_beam reads without importing TensorFlow."""

from google.protobuf import descriptor_pb2


def _after_its_imports(file, files):
    if file.name not in files:
        for imported in file.dependencies:
            _after_its_imports(imported, files)
        files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)


def descriptor_set(modules):
    """The files of these generated modules, each after those that it imports."""
    files = {}
    for module in modules:
        _after_its_imports(module.DESCRIPTOR, files)
    return descriptor_pb2.FileDescriptorSet(file=files.values())


def known_messages():
    from tensorflow.core.util import event_pb2
    from tensorflow_serving.apis import input_pb2, prediction_log_pb2

    return descriptor_set([event_pb2, input_pb2, prediction_log_pb2]).SerializeToString(deterministic=True)
