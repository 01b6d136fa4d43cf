"""An adapter folder with no real weights."""

from evo2.core.adapters import CARD, SETTINGS, WEIGHTS, AdapterCard, read_adapter


def stub(folder, shifts=None):
    folder.mkdir()
    (folder / WEIGHTS).write_text(folder.name)
    (folder / SETTINGS).write_text("{}")
    if shifts:
        card = AdapterCard(model="standin", probe_prompt=[1, 2, 3], probe_reply=[4], shifts=shifts)
        (folder / CARD).write_text(card.model_dump_json())
    return read_adapter(folder)
