"""Caffe's record: one image or array with a class id."""

import numpy as np
from google.protobuf.message import DecodeError

from caffepy.data.samples import Array, BadRecord, Sample
from caffepy.data.sources.base import whole_label
from caffepy.schema import pb


def parse_datum(record: bytes) -> Sample:
    try:
        datum = pb.Datum.FromString(record)
    except DecodeError:
        raise BadRecord("it is not a Datum, or a damaged one") from None
    data = datum.data
    if datum.encoded:
        return Sample(data, datum.label)
    values: Array = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    shape = datum.channels, datum.height, datum.width
    if min(shape) <= 0 or shape[0] * shape[1] * shape[2] != len(values):
        raise BadRecord(f"the Datum has {len(values)} values for a shape of {shape[0]}x{shape[1]}x{shape[2]}")
    return Sample(values.reshape(shape).transpose(1, 2, 0), datum.label)


def serialize_datum(sample: Sample) -> bytes:
    datum = pb.Datum(label=whole_label(sample.label, "a Datum"), encoded=isinstance(sample.content, bytes))
    if isinstance(sample.content, bytes):
        datum.data = sample.content
    else:
        values = sample.content.transpose(2, 0, 1)
        datum.channels, datum.height, datum.width = values.shape
        if values.dtype == np.uint8:
            datum.data = values.tobytes()
        else:
            datum.float_data.extend(values.ravel().tolist())
    return datum.SerializeToString()
