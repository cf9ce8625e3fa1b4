"""The training jobs whose snapshots a release leaves behind."""

from dataclasses import dataclass

BACKBONE = """
layer { name: "data" type: "Data" top: "data" top: "label"
  transform_param { crop_size: 6 mirror: true mean_value: 128 std_value: 64 }
  data_param { source: "data/lmdb" batch_size: BATCH shuffle: true } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 2 kernel_size: 3 stride: 3 bias_term: false
    weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" batch_norm_param { sync: true } }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "prelu" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "dropout" type: "Dropout" bottom: "conv" top: "conv" dropout_param { dropout_ratio: 0.2 } }
layer { name: "feature" type: "InnerProduct" bottom: "conv" top: "feature"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
"""
SOFTMAX = """layer { name: "logits" type: "InnerProduct" bottom: "feature" top: "logits"
  inner_product_param { num_output: 6 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "logits" bottom: "label" top: "loss" }
"""
HEAD = """layer { name: "head" type: "InnerProductSoftmaxWithLoss" top: "loss"
  bottom: "feature" bottom: "label"
  inner_product_param { num_output: 61 bias_term: false weight_filler { type: "xavier" } }
  margin_param { scale: 8 m2: 0.3 } need_model_parallel: true }
"""
SAMPLED_HEAD = HEAD.replace("need_model_parallel", "sample_rate: 0.25 need_model_parallel")
LIGHT = """layer { name: "head" type: "LightSoftmaxWithLoss" bottom: "feature" bottom: "label" top: "loss"
  light_softmax_param { num_output: 6 reallocate_interval: 4 } }
"""
ANNEALED = """layer { name: "logits" type: "MarginInnerProduct" top: "logits"
  bottom: "feature" bottom: "label"
  margin_inner_product_param { num_output: 6 type: DOUBLE base: 10 gamma: 1
    weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "logits" bottom: "label" top: "loss" }
layer { name: "centres" type: "CenterLoss" bottom: "feature" bottom: "label" top: "spread" loss_weight: 0.1
  center_loss_param { num_output: 6 center_filler { type: "xavier" } } }
"""
# The sequence never ends, so the LSTM carries its state from step to step.
RECURRENT = """layer { name: "steps" type: "Reshape" bottom: "feature" top: "steps"
  reshape_param { shape { dim: [2, 2, 5] } } }
layer { name: "goes_on" type: "DummyData" top: "goes_on"
  dummy_data_param { shape { dim: [2, 2] } data_filler { value: 1 } } }
layer { name: "lstm" type: "LSTM" bottom: "steps" bottom: "goes_on" top: "lstm"
  recurrent_param { num_output: 2 weight_filler { type: "gaussian" } } }
layer { name: "loss" type: "Reduction" bottom: "lstm" top: "loss" loss_weight: 1 }
"""
DISTILLED = """layer { name: "stored" type: "SoftTargets" bottom: "label" top: "targets"
  soft_targets_param { source: "soft_targets/NAME.h5" } }
layer { name: "distilled" type: "KnowledgeDistillation" bottom: "logits" bottom: "targets" top: "distilled"
  knowledge_distillation_param { temperature: 2 } }
"""
SOFT_HEAD = """layer { name: "stored" type: "SoftTargets" bottom: "label" top: "targets"
  soft_targets_param { source: "soft_targets/probabilities.h5" } }
layer { name: "head" type: "InnerProductSoftmaxWithLoss" top: "loss"
  bottom: "feature" bottom: "label" bottom: "targets"
  inner_product_param { num_output: 6 weight_filler { type: "xavier" } }
  hard_soft_softmax_param { loss_weight: [1, 1] temprature: [1, 2] } }
"""
SOLVER = """net: "snapshots/NAME/net.prototxt" snapshot_prefix: "snapshots/NAME/run" snapshot: 3 max_iter: 6
base_lr: 0.05 lr_policy: "multistep" stepvalue: [2, 5] gamma: 0.5 weight_decay: 0.01
display: 1 average_loss: 2
"""
SOFT_TARGETS = {
    "logits": [],
    "probabilities": ["--temperature", 2],
    "sparse": ["--temperature", 2, "--top-k", 3],
}


@dataclass(frozen=True)
class Job:
    """No solver names a seed, so a resumed run must find the one that was drawn."""

    head: str = SOFTMAX
    solver: str = "momentum: 0.9"
    ranks: int = 1
    has_companions: bool = False

    def net(self, ranks):
        return BACKBONE.lstrip().replace("BATCH", str(4 // ranks)) + self.head


JOBS = {
    "sgd": Job(),
    "nesterov": Job(solver='type: "Nesterov" momentum: 0.9 iter_size: 2 snapshot_diff: true'),
    "adagrad": Job(solver='type: "AdaGrad"'),
    "rmsprop": Job(solver='type: "RMSProp" rms_decay: 0.9'),
    "adadelta": Job(solver='type: "AdaDelta" momentum: 0.9 delta: 0.001'),
    "adam_hdf5": Job(solver='type: "Adam" momentum: 0.9 snapshot_format: HDF5'),
    "float64": Job(solver="momentum: 0.9 precision: FP64"),
    "sharded": Job(HEAD, ranks=2),
    "sharded_hdf5": Job(HEAD, "momentum: 0.9 snapshot_format: HDF5", ranks=2),
    "sampled": Job(SAMPLED_HEAD, ranks=2),
    "sampled_adamw": Job(SAMPLED_HEAD, 'type: "AdamW" momentum: 0.9'),
    "companions": Job(HEAD, has_companions=True),
    "light": Job(LIGHT),
    "annealed": Job(ANNEALED),
    "recurrent": Job(RECURRENT),
    "from_logits": Job(SOFTMAX + DISTILLED.replace("NAME", "logits")),
    "from_sparse": Job(SOFTMAX + DISTILLED.replace("NAME", "sparse")),
    "from_probabilities": Job(SOFT_HEAD),
}
