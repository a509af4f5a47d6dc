//! Describes a data set from those of its parts that the user may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::{self, DatasetDescription, Description, Holder, Ordered, TimeRange};
use dunlin_common::options::Holds;
use dunlin_common::pieces::{Listing, Piece};
use dunlin_common::plan::Source;
use dunlin_common::standing::{HeldBack, Loss};
use dunlin_common::table::Cells;
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Coord, Error, Labels, Result, ServerId, naming, text};
use futures::future::join_all;

use super::assembly::{Assembly, Holding};
use super::results::{Data, Published};
use super::{Catalogue, Found, PATIENCE};
use crate::fit::PieceId;

impl Catalogue {
    /// The data sets that the user can see.
    pub async fn datasets(&self, user: &str) -> Vec<api::Dataset> {
        let stores = self.playing(Role::Store);
        let ((visible, _), outputs) =
            futures::join!(self.survey(stores, user, Duration::ZERO), self.published(|member| member.alive, user));
        let files = join_all(visible.iter().map(|found| self.describe_found(found, user)));
        let (files, outputs) =
            futures::join!(files, join_all(outputs.iter().map(|output| self.describe_output(output, user))));
        files.iter().chain(&outputs).map(Into::into).collect()
    }

    pub async fn describe(&self, name: &str, user: &str) -> Result<DatasetDescription> {
        Ok(match self.find_data(name, user, &mut Vec::new()).await? {
            Data::Files(found) => self.describe_found(&found, user).await,
            Data::Output(output) => self.describe_output(&output, user).await,
        })
    }

    async fn describe_output(&self, output: &Published, user: &str) -> DatasetDescription {
        let (named, members) = (output.named.clone(), self.transport.members());
        let (format, variable) = (format!("output of run {}", named.claim.run), Some(named.output.clone()));
        let (mut description, mut shares) =
            (Description { format, variable, ..Description::default() }, BTreeMap::new());
        match self.fit_output(named.lead, named.claim, named.output, user).await {
            Ok((fitted, _)) => {
                let source = &fitted.source;
                lay_out(&mut description, source);
                (description.kind, description.units) =
                    (lowercase(source.holds), source.units.as_deref().map(str::to_owned));
                description.time =
                    source.grid.selectable("time").filter(|time| !time.labels.is_empty()).and_then(|time| {
                        let (first, last) = (time.label(0), time.label(time.labels.len() - 1));
                        Some(TimeRange { name: time.name.clone(), first, last, calendar: time.calendar?.name().into() })
                    });
                for tile in fitted.tiles() {
                    let holder = shares.entry(tile.part.server).or_insert_with(|| holder(&members, tile.part.server));
                    let bytes =
                        tile.window.iter().fold(size_of::<f64>(), |bytes, range| bytes.saturating_mul(range.len()));
                    (holder.pieces, holder.bytes) = (holder.pieces + 1, holder.bytes.saturating_add(bytes as u64));
                }
            }
            Err(error) => description.problem = Some(error.to_string()),
        }
        description.bytes = shares.values().map(|holder| holder.bytes).fold(0, u64::saturating_add);
        let sites = naming::site_labels(&members, &Vec::from_iter(shares.keys().copied()));
        DatasetDescription {
            name: output.name(&members),
            uri: output.uri(),
            sites,
            description,
            holders: shares.into_values().collect(),
        }
    }

    async fn describe_found(&self, found: &Found, user: &str) -> DatasetDescription {
        let (id, servers, members) = (found.id(), &found.entry.contributors, self.transport.members());
        let (holdings, absent, assembly) = match self.holdings(found, user).await {
            Ok(holdings) => {
                let assembly = self.assemble(id, &holdings, user, true, false).await;
                (holdings, Vec::new(), assembly)
            }
            Err(error) => {
                let ask = |&server| tokio::time::timeout(PATIENCE / 4, self.holding(&id, server, user));
                let (mut holdings, mut absent) = (Vec::new(), Vec::new());
                for (&server, answer) in servers.iter().zip(join_all(servers.iter().map(ask)).await) {
                    let answer = answer.unwrap_or_else(|_| Err(Error::unreachable("it does not answer")));
                    answer.map_or_else(|error| absent.push((server, error)), |holding| holdings.push(holding));
                }
                (holdings, absent, Err(error))
            }
        };
        let description = describe(&holdings, assembly.as_deref());
        let named = |server| holder(&members, server);
        let held = holdings.iter().enumerate().map(|(index, holding)| {
            fill(named(holding.part.server), holding, index, assembly.as_deref().ok(), &description)
        });
        let absent =
            absent.into_iter().map(|(server, error)| Holder { problem: Some(error.to_string()), ..named(server) });
        let (holders, sites) = (held.chain(absent).collect(), naming::site_labels(&members, servers));
        DatasetDescription { name: found.name(&members), uri: found.uri(), sites, description, holders }
    }
}

fn holder(members: &[Member], server: ServerId) -> Holder {
    let (site, server) = (naming::site_labels(members, &[server]).concat(), naming::server_label(members, server));
    Holder { site, server, ..Holder::default() }
}

fn lay_out(description: &mut Description, source: &Source) {
    let grid = &source.grid;
    description.dims = grid.dims.iter().cloned().zip(grid.shape.iter().copied()).collect();
    description.cut = source.along.iter().map(|&axis| grid.dims[axis].clone()).collect();
    description.pieces = source.pieces();
}

fn is_held_back(assembly: Option<&Assembly>, id: PieceId) -> bool {
    assembly.is_some_and(|assembly| assembly.left_out.contains_key(&id))
}

fn is_replica(assembly: Option<&Assembly>, id: PieceId) -> bool {
    assembly.is_some_and(|assembly| assembly.replicas.binary_search(&id).is_ok())
}

fn describe(holdings: &[Holding], outcome: Result<&Assembly, &Error>) -> Description {
    let assembly = outcome.ok();
    let counts = |id: PieceId| !is_held_back(assembly, id) && !is_replica(assembly, id);
    let mut pieces: Vec<(&Listing, &Piece)> = Vec::new();
    let mut lost = Vec::new();
    for (index, holding) in holdings.iter().enumerate() {
        let listing = &*holding.part.listing;
        let counted = listing.pieces.iter().enumerate().filter(|(number, _)| counts((index, *number)));
        pieces.extend(counted.map(|(_, piece)| (listing, piece)));
        let own = holding.troubles.lost.iter().filter(|(number, _)| counts((index, *number)));
        lost.extend(own.map(|(number, _)| format!("{} at {}", holding.file(*number), holding.part.site)));
    }
    let lost = (!lost.is_empty()).then(|| format!("vanished or changed since being indexed: {}", text::list(&lost)));
    let mut description = Description {
        format: holdings.first().map(|holding| holding.format.clone()).unwrap_or_default(),
        pieces: pieces.len(),
        bytes: pieces.iter().map(|(_, piece)| piece.file_bytes).fold(0, u64::saturating_add),
        problem: outcome.err().map(ToString::to_string).or(lost),
        ..Description::default()
    };
    let Some(&(listing, first)) = pieces.first() else { return description };

    let form = &listing.forms[first.form];
    description.variable = Some(form.variable.clone()).filter(|name| !name.is_empty());
    description.units = form.units.clone();
    description.dims = form.dims.iter().cloned().zip(first.shape.iter().copied()).collect();
    let mut columns = form.columns.clone();
    let times = coords(listing, first).filter(|coord| coord.calendar.is_some());
    let time = times.min_by_key(|coord| (!coord.is_own(), coord.name != "time"));
    description.time = time.and_then(|time| {
        let [first, last] = range(pieces.iter().copied(), &time.name)?;
        Some(TimeRange { name: time.name.clone(), first, last, calendar: time.calendar?.name().into() })
    });
    let mut holds = listing.holds;
    if let Some(assembly) = assembly {
        let source = &assembly.fitted.source;
        lay_out(&mut description, source);
        (holds, description.replicas) = (source.holds, assembly.replicas.len());
        description.warnings = assembly.warnings(holdings);
        // A column that is blank in the first file has the kind that the others give it.
        for (column, whole) in columns.iter_mut().flat_map(|column| Some((column, source.columns.as_ref()?))) {
            let key = whole.keys.iter().find(|key| key.name == column.name);
            column.cells = key.map_or(Cells::Numbers, |key| key.cells);
        }
    }
    if holds != Holds::Array {
        description.dims.clear();
    }
    description.kind = if holds == Holds::Array && !columns.is_empty() { "table".into() } else { lowercase(holds) };
    description.columns = columns.into_iter().map(|column| (column.name, lowercase(column.cells))).collect();
    description
}

fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn fill(
    mut holder: Holder,
    holding: &Holding,
    index: usize,
    assembly: Option<&Assembly>,
    whole: &Description,
) -> Holder {
    let listing = &*holding.part.listing;
    let numbers = (0..listing.pieces.len()).filter(|&number| !is_held_back(assembly, (index, number)));
    let pieces = numbers.clone().map(|number| (listing, &listing.pieces[number]));
    holder.pieces = pieces.clone().count();
    holder.bytes = pieces.clone().map(|(_, piece)| piece.file_bytes).fold(0, u64::saturating_add);
    holder.replicas = numbers.filter(|&number| is_replica(assembly, (index, number))).count();
    let dims =
        whole.cut.iter().chain(whole.time.iter().map(|time| &time.name).filter(|name| !whole.cut.contains(name)));
    holder.range = dims.filter_map(|dim| Some((dim.clone(), range(pieces.clone(), dim)?))).collect::<Ordered<_>>();
    holder.held_back = holding.held_back(index, assembly);
    for (piece, loss) in holding.troubles.lost.iter().filter(|(piece, _)| !is_held_back(assembly, (index, *piece))) {
        let file = holding.file(*piece).into();
        match loss {
            Loss::Vanished => holder.vanished.push(file),
            Loss::Changed(reason) => holder.changed.push(HeldBack { file, reason: reason.clone() }),
        }
    }
    holder
}

fn coords<'a>(listing: &'a Listing, piece: &'a Piece) -> impl Iterator<Item = &'a Arc<Coord>> {
    piece.coords.iter().map(|&number| &listing.coords[number])
}

/// The least and greatest label that these pieces have under a name, in their paths or their coordinates.
fn range<'a>(pieces: impl Iterator<Item = (&'a Listing, &'a Piece)>, name: &str) -> Option<[String; 2]> {
    let (mut texts, mut numbers) = (Vec::<&str>::new(), Vec::new());
    for (listing, piece) in pieces {
        let label = listing.label_dims.iter().zip(&piece.labels).find(|(dim, _)| *dim == name);
        texts.extend(label.map(|(_, label)| label.as_str()));
        let Some(coord) = coords(listing, piece).find(|coord| coord.name == name) else { continue };
        match &coord.labels {
            Labels::Texts(own) => texts.extend(own.iter().map(String::as_str)),
            Labels::Numbers(own) => {
                let known = own.iter().enumerate().filter(|(_, label)| !label.is_nan());
                let ends = [known.clone().min_by(|a, b| a.1.total_cmp(b.1)), known.max_by(|a, b| a.1.total_cmp(b.1))];
                numbers.extend(ends.into_iter().flatten().map(|(at, &label)| (label, coord, at)));
            }
            Labels::Positions(_) => {}
        }
    }
    let ends = numbers.iter().min_by(|a, b| a.0.total_cmp(&b.0)).zip(numbers.iter().max_by(|a, b| a.0.total_cmp(&b.0)));
    if let Some((least, greatest)) = ends {
        return Some([least, greatest].map(|(_, coord, at)| coord.label(*at)));
    }
    let order = |a: &&&str, b: &&&str| text::natural_order(a, b);
    Some([texts.iter().min_by(order)?, texts.iter().max_by(order)?].map(ToString::to_string))
}
