"""The weights that fine-tuning starts from."""

from cnnspec.data.checkpoint import PathLike, stored_names
from cnnspec.data.weights import Weights, init_weights, load_weights, read_class_names, read_weights
from cnnspec.diagnostics import CallError
from cnnspec.ir import Network
from cnnspec.training.task import class_count, head


def fine_tuning_weights(net: Network, path: PathLike, names: list[str] | None, seed: int) -> tuple[Weights, str | None]:
    """The file's weights and, if they were for other classes, the name of the last layer, which then starts anew.

    Everything else must fit as strictly as ever.
    """
    given, last = read_weights(path), head(net)
    stored, old_names = stored_names(net, given), read_class_names(path)
    if last:
        weight = given.get(stored.get(f"{last[0].name}.weight", ""))
        other_count = weight is None or weight.shape[:1] != (class_count(net),)
        if other_count or (names and old_names and names != old_names):
            keys = [key for node in last for key in node.state_shapes]
            fresh = init_weights(net, seed)
            kept = {name: array for name, array in given.items() if name not in map(stored.get, keys)}
            try:
                return load_weights(net, kept | {key: fresh[key] for key in keys}), last[0].name
            except CallError as error:
                raise CallError(f"cannot fine-tune from {path}: even with a new {last[0].name}, {error}") from error
    return load_weights(net, path), None
