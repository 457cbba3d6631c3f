"""DICOM series, single files and SEG. Only this package imports pydicom."""
