"""Returns the tensors that a config feeds to a model."""

from goldrun.data.prepare import prepare_inputs
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load


def taking(project, inputs):
    """Saves a model with these inputs, which returns the first one's shape."""
    first = inputs.partition("]")[2].split(",")[0].strip()
    project.model(f"g ({inputs}) => (int64[R] y) {{ y = Shape({first}) }}")


def fed(project, inputs, **keys):
    """Maps each sample's name to its tensors."""
    context = project.context(inputs=inputs, **keys)
    made = prepare_inputs(context.input_plan, context.config.seed, project.store.cache)
    folder = TensorFolder.read(made.folder)
    return {
        name: {tensor: load(folder.open(tensor, sample)) for tensor in folder.names}
        for sample, name in enumerate(made.sample_names)
    }
