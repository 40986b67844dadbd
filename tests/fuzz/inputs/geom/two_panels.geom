; Two halves of one image
photon_energy = 12.4 keV
bandwidth = 1e-4
clen = 70.5 mm
res = 5813.95
adu_per_photon = 2
data = /entry/data/%
dim0 = %
dim1 = ss
dim2 = fs
flag_lessthan = 0
flag_equal = 65535
mask0_data = /entry/instrument/detector/pixel_mask
mask0_goodbits = 0x00
mask0_badbits = 0xffffffff
min_ss = 0
max_ss = 19

left/min_fs = 0
left/max_fs = 9
left/fs = -x
left/ss = -y
left/corner_x = 12.5
left/corner_y = 10

right/min_fs = 10
right/max_fs = 29
right/fs = -0.8x + 0.6y  ; turned
right/ss = -6e-1x-0.8y +0.0z
right/corner_x = -3
right/corner_y = 9.5
right/coffset = 0.002
right/mask_edge_pixels = 1

bad_row/min_fs = 12
bad_row/max_fs = 15
bad_row/min_ss = 3
bad_row/max_ss = 3
bad_row/panel = right
bad_stop/min_x = -14
bad_stop/max_x = 5
bad_stop/min_y = -2
bad_stop/max_y = 2.2
group_all = left,right
