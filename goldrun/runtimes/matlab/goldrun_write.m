function goldrun_write(path, x)
% Writes an array as a row-major .npy file.
classes = {'single', 'double', 'logical', 'int8', 'int16', 'int32', 'int64', 'uint8', 'uint16', 'uint32', 'uint64'};
codes = {'<f4', '<f8', '|b1', '|i1', '<i2', '<i4', '<i8', '|u1', '<u2', '<u4', '<u8'};
known = strcmp(class(x), classes);
if ~any(known)
    error('goldrun:class', '%s is a %s. Return numeric or logical arrays.', path, class(x));
end
code = codes{known};
sizes = sprintf('%d,', size(x));
elements = reshape(permute(full(x), ndims(x):-1:1), 1, []);
if ~isreal(x)
    if ~isfloat(x)
        error('goldrun:class', '%s holds complex integers, which .npy files cannot.', path);
    end
    code = sprintf('<c%d', 2 * str2double(code(3)));
    elements = [real(elements); imag(elements)];
end
header = sprintf('%-245s\n', sprintf('{''descr'': ''%s'', ''fortran_order'': False, ''shape'': (%s)}', code, sizes));
file = fopen(path, 'w', 'ieee-le');
fwrite(file, [147, double('NUMPY'), 1, 0, 246, 0, double(header)], 'uint8');
fwrite(file, elements, strrep(class(x), 'logical', 'uint8'));
fclose(file);
end
