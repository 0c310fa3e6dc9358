import org.HdrHistogram.EncodableHistogram;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.HistogramLogReader;

/** Prints the count and the maximum of each interval log, as a reader that knows of no tags finds them. */
public class SumLogs {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            HistogramLogReader log = new HistogramLogReader(path);
            Histogram sum = (Histogram) log.nextIntervalHistogram();
            sum.setAutoResize(false);
            for (EncodableHistogram next; (next = log.nextIntervalHistogram()) != null; ) {
                sum.add((Histogram) next);
            }
            System.out.println(sum.getTotalCount() + " " + sum.getMaxValue());
        }
    }
}
