"""A net's lists and dicts. An assignment to one of them takes effect or raises."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from caffepy.api.blob import Blob, ParameterBlob, Uncopied
from caffepy.errors import UserError, suggest
from caffepy.layer_types.python import UserLayer

_Item = TypeVar("_Item")


class UnknownName(UserError, KeyError):
    __str__ = UserError.__str__  # KeyError's would put the message in quotes.


class ByName(OrderedDict[str, _Item]):
    def __init__(self, items: Iterable[tuple[str, _Item]] = (), noun: str = "entry") -> None:
        super().__init__(dict(items))
        self._noun = noun
        self.unlisted: Callable[[str], _Item | None] = lambda name: None

    def __missing__(self, name: str) -> _Item:
        if (item := self.unlisted(name)) is None:
            raise UnknownName(f"the net has no {self._noun} '{name}'.{suggest(str(name), self)}")
        return item

    def __setitem__(self, name: str, item: _Item) -> None:
        if self.get(name, item) is not item:
            raise UserError(
                f"replacing the {self._noun} '{name}' would not change the net; "
                "write to a blob's `data[...]`, or use share_with"
            )
        super().__setitem__(name, item)

    def copy(self) -> Any:
        return OrderedDict(self)


class ParameterList(Uncopied, list[Blob]):
    """As in Caffe, a blob that is assigned to it is shared from then on."""

    def __setitem__(self, index: Any, other: Any) -> None:
        own = self[index]
        if not (isinstance(own, ParameterBlob) and isinstance(other, ParameterBlob)):
            raise TypeError(
                "only one parameter's blob can replace another; to copy values, write to `data[...]`"
            )
        own.share(other)

    def add_blob(self, *arguments: Any) -> NoReturn:
        raise UserError("a layer keeps its number of blobs; change the layer in the prototxt")

    append = extend = insert = pop = remove = clear = __delitem__ = add_blob


class BuiltInLayer(UserLayer):
    def __init__(self, type: str, blobs: ParameterList) -> None:
        self.type, self._blobs = type, blobs

    blobs: Any = property(lambda self: self._blobs)

    def setup(self, *blobs: Any, **named: Any) -> NoReturn:
        raise UserError(
            f"a {self.type} layer runs only inside its net; use net.reshape, or forward(start=, end=)"
        )

    reshape = forward = backward = setup
