function x = goldrun_read(path, type, sizes)
% Reads a row-major, little-endian array.
stored = strrep(type, 'logical', 'uint8');
file = fopen(path, 'r', 'ieee-le');
x = fread(file, prod(sizes), ['*' stored]);
fclose(file);
x = permute(reshape(cast(x, type), fliplr(sizes)), numel(sizes):-1:1);
end
