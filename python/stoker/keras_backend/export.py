class StokerExportArchive:
    def __init__(self) -> None:
        raise NotImplementedError(
            "Stoker cannot export a SavedModel. Call model.save('model.keras'), then load that file "
            "and export it with KERAS_BACKEND=tensorflow."
        )
