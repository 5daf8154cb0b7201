"""The limits that a profile can set."""

from typing import Annotated

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat

from edgeproof.profile.base import Section

Error = Annotated[FiniteFloat, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Similarity = Annotated[float, Field(ge=-1, le=1)]


class AccuracyGates(Section):
    max_error: Error | None = None
    """The largest absolute error of any element."""
    relative_l2: Error | None = None
    """The error's norm over the source's, across all samples. Each precision has a default."""
    channel_l2: Error | None = None
    """The same for the worst channel of the worst sample. Each precision has a default."""
    mismatches: Share | None = None
    """The largest share of integers that may differ. Each precision has a default."""
    cosine: Similarity | None = None
    """The least mean cosine between the whole tensors."""
    correlation: Similarity | None = None
    """The least mean Pearson correlation."""
    psnr: FiniteFloat | None = None
    """The least peak signal-to-noise ratio, in dB."""
    ssim: Similarity | None = None
    """The least mean structural similarity of a picture."""
    embedding_cosine: Similarity | None = None
    """The least mean cosine of each sample's worst vector along the last axis."""
    top1_agreement: Share | None = None
    """The least share of predictions with the source's best class."""
    topk_agreement: Share | None = None
    """The least share of predictions that have the source's best class among their `top_k`."""
    accuracy_drop: Share | None = None
    """The most top-1 accuracy that may be lost against the labels: 0.01 is one point."""
    mask_iou: Share | None = None
    """The least mean intersection over union with the source's mask."""
    box_agreement: Share | None = None
    """The least mean share of boxes that the source and the target both find."""
    map_drop: Share | None = None
    """The most mAP, at IoU 0.5 to 0.95, that may be lost against the labels: 0.01 is one point."""
    finite: bool = True
    """Set to false to allow NaN and infinity where the source has the same."""
    varies: bool = True
    """Set to false to allow a constant output where the source's is constant too."""


class Gates(AccuracyGates):
    token_agreement: Share | None = None
    """With `generate`, the least share of next tokens that are the source's. It has a default."""
    kl_divergence: Error | None = None
    """The most that the next token's distribution may diverge, in nats. It has a default."""
    perplexity_ratio: PositiveFloat | None = None
    """The most perplexity on the source's replies, over the source's own. It has a default."""
    word_error_rate: Error | None = None
    """For speech, the most errors for each word of the source's transcript. It has a default."""
    first_token_ms: PositiveFloat | None = None
    """The longest median time from a prompt to its first token."""
    tokens_per_second: PositiveFloat | None = None
    """The fewest tokens a second after the first."""
    fallback_nodes: NonNegativeInt | None = None
    """The most operators that may run off the accelerator."""
    p50_ms: PositiveFloat | None = None
    """The longest median latency."""
    p90_ms: PositiveFloat | None = None
    """The longest latency at the 90th percentile."""
    p99_ms: PositiveFloat | None = None
    """The longest latency at the 99th percentile."""
    sustained_p50_ms: PositiveFloat | None = None
    """The longest median latency in any thirtieth of the run that `sustain_s` asks for."""
    power_w: PositiveFloat | None = None
    """The most that the board may draw on average, while the model is timed."""
    energy_mj: PositiveFloat | None = None
    """The most energy for one inference: that power times the mean latency."""
