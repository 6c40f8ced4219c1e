//! A ParaView collection, `NAME.pvd`, of rectilinear grids, one for each frame, in the folder `NAME.pvd.frames`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use quick_xml::escape::escape;

use super::{Header, Sink};
use crate::data::bearing;
use crate::files;
use crate::grid::unravel;

struct Vtk {
    path: PathBuf,
    trajectories: usize,
    times: Vec<f64>,
    /// Where each of VTK's points is in a plane.
    order: Vec<usize>,
    /// Of each frame's file, around its fields.
    head: String,
    tail: Vec<u8>,
}

/// Of appended data.
fn block(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

pub fn create(path: &Path, header: &Header) -> Result<Box<dyn Sink>> {
    let (coordinates, shape) = (header.coordinates(), &header.shape[3..]);
    // The grid's axes as VTK's x, y and z.
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    axes.sort_by_key(|&axis| bearing(&coordinates[2 + axis].name));
    let [nx, ny, nz] = [0, 1, 2].map(|place| axes.get(place).map_or(1, |&axis| shape[axis]));
    let strides = [2, 1, 0].map(|place| axes.get(place).map_or(0, |&axis| shape[axis + 1..].iter().product()));
    let order = (0..nx * ny * nz)
        .map(|point| unravel(point, [nz, ny, nx]).iter().zip(strides).map(|(at, stride)| at * stride).sum());

    let (mut offset, mut tail) = (0, Vec::new());
    let mut array = |name: &str, size: usize, len: usize| {
        offset += 8 + size * len;
        format!(
            "<DataArray type=\"Float{}\" Name=\"{}\" format=\"appended\" offset=\"{}\"/>\n",
            8 * size,
            escape(name),
            offset - 8 - size * len
        )
    };
    let fields: String = header.channel_names().map(|name| array(name, 4, nx * ny * nz)).collect();
    let mut grid = String::new();
    for place in 0..3 {
        let (name, values) = axes
            .get(place)
            .map_or(("z", &[0.0][..]), |&axis| (&coordinates[2 + axis].name, &coordinates[2 + axis].values));
        grid += &array(name, 8, values.len());
        tail.extend(block(bytemuck::cast_slice(values)));
    }
    tail.extend(b"\n</AppendedData>\n</VTKFile>\n");
    let extent = format!("0 {} 0 {} 0 {}", nx - 1, ny - 1, nz - 1);
    let head = format!(
        "<?xml version=\"1.0\"?>\n<VTKFile type=\"RectilinearGrid\" version=\"1.0\" byte_order=\"LittleEndian\" header_type=\"UInt64\">\n\
         <RectilinearGrid WholeExtent=\"{extent}\">\n<Piece Extent=\"{extent}\">\n<PointData>\n{fields}</PointData>\n\
         <Coordinates>\n{grid}</Coordinates>\n</Piece>\n</RectilinearGrid>\n<AppendedData encoding=\"raw\">\n_"
    );
    fs::create_dir(files::partial(path))?;
    Ok(Box::new(Vtk {
        path: path.into(),
        trajectories: header.shape[0],
        times: coordinates[1].values.clone(),
        order: order.collect(),
        head,
        tail,
    }))
}

fn frame_name(trajectory: usize, time: usize) -> String {
    format!("{trajectory}_{time:06}.vtr")
}

impl Sink for Vtk {
    fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()> {
        let mut bytes = self.head.clone().into_bytes();
        for plane in planes.chunks_exact(self.order.len()) {
            bytes.extend(block(bytemuck::cast_slice(&self.order.iter().map(|&cell| plane[cell]).collect::<Vec<_>>())));
        }
        bytes.extend(&self.tail);
        Ok(fs::write(files::partial(&self.path).join(frame_name(trajectory, time)), bytes)?)
    }

    /// The frames move to their folder, and the collection takes the partial name.
    fn close(self: Box<Self>) -> Result<()> {
        let (partial, folder) = (files::partial(&self.path), files::suffixed(&self.path, ".frames"));
        if folder.is_dir() && self.path.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::rename(&partial, &folder)?;
        let (mut file, folder) =
            (BufWriter::new(File::create(partial)?), escape(folder.file_name().unwrap_or_default().to_string_lossy()));
        writeln!(file, "<?xml version=\"1.0\"?>\n<VTKFile type=\"Collection\" version=\"0.1\">\n<Collection>")?;
        for (index, time) in self.times.iter().enumerate() {
            for part in 0..self.trajectories {
                writeln!(
                    file,
                    "<DataSet timestep=\"{time}\" part=\"{part}\" file=\"{folder}/{}\"/>",
                    frame_name(part, index)
                )?;
            }
        }
        writeln!(file, "</Collection>\n</VTKFile>")?;
        Ok(file.flush()?)
    }
}
