# Stands in for your own folder of photos: sh photos.sh PYTHON FOLDER
# It copies eight that scikit-image ships. Their sources and licences are in the documentation of skimage.data.
set -eu
from=$("$1" -c 'import skimage.data; print(*skimage.data.__path__)')
mkdir -p "$2"
number=0
for photo in chelsea.png coffee.png astronaut.png rocket.jpg camera.png coins.png clock_motion.png motorcycle_left.png; do
    number=$((number + 1))
    cp "$from/$photo" "$2/$number-$photo"
done
