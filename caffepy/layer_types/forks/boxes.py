"""From a detector's offsets and scores to its boxes, on the host. A box is xmin, ymin, xmax, ymax."""

from dataclasses import dataclass
from math import inf

import numpy as np

from caffepy.schema import pb


@dataclass(frozen=True)
class BoxFinder:
    """What detection_output_param says, for a net with so many priors."""

    classes: int
    background: int
    offset_sets: int  # for each prior: one, or one for each class
    code_type: int
    uses_variances: bool
    clips: bool
    lowest_score: float  # which is itself too low
    most_compared: int  # of a class
    most_overlap: float
    eta: float
    most_kept: int  # of an image

    @staticmethod
    def of(param: pb.DetectionOutputParameter, priors: int) -> "BoxFinder":
        nms = param.nms_param
        compared = min(nms.top_k, priors) if nms.HasField("top_k") and nms.top_k >= 0 else priors
        candidates = compared * param.num_classes
        return BoxFinder(
            classes=param.num_classes,
            background=param.background_label_id,
            offset_sets=1 if param.share_location else param.num_classes,
            code_type=param.code_type,
            uses_variances=not param.variance_encoded_in_target,
            clips=param.clip,
            lowest_score=param.confidence_threshold if param.HasField("confidence_threshold") else -inf,
            most_compared=compared,
            most_overlap=nms.nms_threshold,
            eta=nms.eta,
            most_kept=min(param.keep_top_k, candidates) if param.keep_top_k >= 0 else candidates,
        )

    def find(self, offsets: np.ndarray, scores: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """A row for each box: its image, class, score and corners. With none, a row of -1 for each image."""
        images, (anchors, variances) = len(offsets), priors[0].reshape(2, -1, 1, 4)
        offsets = offsets.reshape(images, len(anchors), self.offset_sets, 4)
        scores = scores.reshape(images, len(anchors), self.classes)
        boxes = self._moved(anchors, offsets * variances if self.uses_variances else offsets)
        boxes = np.broadcast_to(boxes.clip(0, 1) if self.clips else boxes, (*scores.shape, 4))
        found = [
            (image, *pair) for image in range(images) for pair in self._chosen(boxes[image], scores[image])
        ]
        if not found:
            return np.column_stack([np.arange(images), np.full((images, 6), -1)])
        image, prior, label = np.transpose(found)
        return np.column_stack([image, label, scores[image, prior, label], boxes[image, prior, label]])

    def _moved(self, anchors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        sizes = anchors[..., 2:] - anchors[..., :2]
        if self.code_type == pb.DetectionOutputParameter.CORNER:
            return np.asarray(anchors + offsets)
        if self.code_type == pb.DetectionOutputParameter.CORNER_SIZE:
            return np.asarray(anchors + offsets * np.tile(sizes, 2))
        centres = (anchors[..., :2] + anchors[..., 2:]) / 2 + offsets[..., :2] * sizes
        halves = np.exp(offsets[..., 2:]) * sizes / 2
        return np.concatenate([centres - halves, centres + halves], axis=-1)

    def _chosen(self, boxes: np.ndarray, scores: np.ndarray) -> list[tuple[int, int]]:
        """The prior and the class of each of an image's boxes, by class and then by falling score."""
        pairs = []
        for label in range(self.classes):
            if label != self.background:
                above = np.flatnonzero(scores[:, label] > self.lowest_score)
                ranked = above[_best(scores[above, label], self.most_compared)]
                pairs += [(prior, label) for prior in ranked[self._survivors(boxes[ranked, label])]]
        kept = _best(np.array([scores[pair] for pair in pairs]), self.most_kept)
        return [pairs[index] for index in sorted(kept)]

    def _survivors(self, boxes: np.ndarray) -> list[int]:
        """Of boxes in falling order, those that no earlier survivor overlaps too much."""
        left, top, right, bottom = np.ascontiguousarray(boxes.T)
        areas, limit = (right - left) * (bottom - top), self.most_overlap
        overlaps = np.zeros_like(areas)  # each box's largest with a survivor
        survivors: list[int] = []
        for index in range(len(boxes)):
            if len(survivors) == self.most_kept:
                break
            if overlaps[index] > limit:
                continue
            survivors.append(index)
            widths = np.minimum(right, right[index]) - np.maximum(left, left[index])
            heights = np.minimum(bottom, bottom[index]) - np.maximum(top, top[index])
            shared = np.maximum(widths, 0) * np.maximum(heights, 0)
            overlaps = np.fmax(overlaps, shared / (areas + areas[index] - shared))  # fmax passes over 0 / 0
            if limit > 0.5:
                limit *= self.eta
        return survivors


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest, in falling order. The earlier wins a tie."""
    return np.argsort(-scores, kind="stable")[:count]
