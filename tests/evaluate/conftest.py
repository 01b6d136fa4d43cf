from support.trials import trial as trial
