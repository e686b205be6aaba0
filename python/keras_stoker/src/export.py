from stoker._keras.patches.export import StokerExportArchive as SavedModelExportArchive

__all__ = ["SavedModelExportArchive"]
