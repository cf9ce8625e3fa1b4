"""Each rank needs a GPU of its own."""

from caffepy.comm.ranks import World
from caffepy.devices.cuda.discovery import Card
from caffepy.errors import UserError


def refuse_shared_gpus(world: World, card: Card) -> None:
    """Called by all ranks. Ids would not tell, as each rank may see the GPUs numbered its own way."""
    places = world.allgather_object((world.node, card.bus_id))
    for rank, place in enumerate(places):
        if (first := places.index(place)) != rank:
            raise UserError(
                f"ranks {first} and {rank} both use the GPU at {place[1]}; start one rank for each GPU, "
                "and name each GPU once in --gpu or device_id"
            )
