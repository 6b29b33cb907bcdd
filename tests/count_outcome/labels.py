from relayforest.outcomes.labels import LabelReader, refuse_rows


class CountReader(LabelReader):
    def read(self, columns, place="y"):
        labels = super().read(columns, place)
        refuse_rows(labels.amounts() < 0, f"The count of {place} is negative", "Correct it.")
        return labels
