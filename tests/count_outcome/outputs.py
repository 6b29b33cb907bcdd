from relayforest.outcomes.outputs import Outputs


class CountOutputs(Outputs):
    def columns(self, predicted):
        return {"expected": predicted.values[:, 0]}
