"""The coordinator and the sites as real parties, whatever carries their messages: kits, logs and checkpoints."""
