"""What the checked-in nets need beyond the package's builder."""

from caffepy.recipes import builder
from caffepy.recipes.builder import TEST, TRAIN


class Net(builder.Net):
    def __init__(self, name: str) -> None:
        super().__init__(name, "Written by models/generate.py.")

    def data(self, phase: str, source: str, batch_size: int, transform: str, more: str = "") -> str:
        shuffle = " shuffle: true" if phase == TRAIN else ""
        fields = f'data_param {{ source: "{source}" batch_size: {batch_size}{shuffle}{more} }}'
        return self.layer(
            "data", "Data", [], ["data", "label"], phase, f"transform_param {{ {transform} }}", fields
        )

    def relu(self, x: str) -> str:
        return self.layer(f"{x}_relu", "ReLU", [x], [x])

    def pool(self, name: str, x: str, fields: str) -> str:
        return self.layer(name, "Pooling", [x], [name], f"pooling_param {{ {fields} }}")

    def classifier(self, x: str, classes: int) -> None:
        self.comment("Classifier")
        logits = self.dense("logits", x, classes)
        self.layer("loss", "SoftmaxWithLoss", [logits, "label"], ["loss"])
        self.layer("accuracy", "Accuracy", [logits, "label"], ["accuracy"], TEST)

    def faces(self, batch_size: int) -> str:
        transform = "rgb: true mean_value: 127.5 std_value: 127.5 mirror: true"
        return self.data(
            TRAIN, "data/faces/train.rec", batch_size, transform, " new_height: 112 new_width: 112"
        )

    def margin_head(self, embedding: str, classes: int = 93431, margin: str = "scale: 64 m2: 0.5") -> None:
        self.comment(
            "Margin head, sharded over the ranks. Set num_output to the number of classes in your data."
        )
        super().margin_head(embedding, classes, margin)
