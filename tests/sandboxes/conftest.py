from support.fake_registry import registry as registry
from support.trials import trial as trial
