from pathlib import Path
from caffepy.extend import Layer, add_header, register

add_header(Path(__file__).with_name("softsign.h"))

@register("Softsign")
class Softsign(Layer):
    def forward(self, t, bottoms):
        y = t.like(bottoms[0], reuse=True)
        t.kernel("softsign_forward", y.size, x=bottoms[0], y=y)
        return [y]

    def backward(self, t, b):
        dx = t.like(b.dy, reuse=True)
        t.kernel("softsign_backward", dx.size, y=b.y, dy=b.dy, dx=dx)
        return [dx]
