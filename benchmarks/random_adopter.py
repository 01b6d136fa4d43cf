"""An evolver that ignores its prompt and picks one of the allowed replies at random: the control for `edits: adopt`."""

import json
import os
import random

choices = json.loads(os.environ["EVO2_CHOICES"])
print(random.Random(os.environ["EVO2_SEED"]).choice(choices))
