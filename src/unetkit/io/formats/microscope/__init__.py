"""The files of Nikon, Leica and Zeiss microscopes: ND2, LIF and CZI."""
